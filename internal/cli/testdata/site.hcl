variable "greeting" {
  type = string
}

variable "web" {
  type    = object({ count = number, cores = number, memory = string })
  default = { count = 1, cores = 2, memory = "2GiB" }
}

deployment "shop" {
  defaults {
    template = "base"
    network {
      bridge  = "vmbr0"
      subnet  = "192.0.2.0/24"
      gateway = cidrhost("192.0.2.0/24", 1)
    }
  }

  set "db" {
    node "db-a" {}
    disk {
      name = "data"
      size = 20
    }
    cloud_init {
      user_data = <<-END
        #!/bin/sh
        echo "$${HOME}"
      END
    }
  }

  set "web" {
    count      = var.web.count
    cores      = var.web.cores
    memory     = var.web.memory
    depends_on = ["db"]
    network {
      offset = 10
    }
    cloud_init {
      user_data_template = file("user-data.tftpl")
      vars               = { greeting = var.greeting }
    }
  }
}

output "web" {
  value = sets.web[*].address
}
