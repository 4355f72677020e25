greeting = "Grüße"
web      = { count = 3 }
