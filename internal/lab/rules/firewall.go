package rules

import (
	"slices"
	"strings"
)

var (
	policy   = Enum("ACCEPT REJECT DROP")
	logLevel = Enum("emerg alert crit err warning notice info debug nolog")
	ports    = format(`((\d{1,5}(:\d{1,5})?|[a-z][a-z0-9-]*)(,(\d{1,5}(:\d{1,5})?|[a-z][a-z0-9-]*))*)?`, "invalid port '%s'")

	// FirewallName is the name of an IP set or a security group.
	FirewallName = Match(`[A-Za-z][A-Za-z0-9_-]+`).Len(64)
)

// VMFirewallOptions are the options of a VM's firewall.
var VMFirewallOptions = Set{
	"enable": Bool, "dhcp": Bool, "ipfilter": Bool, "macfilter": Bool, "ndp": Bool, "radv": Bool,
	"policy_in": policy, "policy_out": policy, "log_level_in": logLevel, "log_level_out": logLevel,
}

// ClusterFirewallOptions are the options of the datacenter's firewall.
var ClusterFirewallOptions = Set{"enable": Int.From(0), "ebtables": Bool, "policy_in": policy, "policy_out": policy}

// FirewallRule holds the fields of a rule.
var FirewallRule = Set{
	"type": Enum("in out forward group"), "action": FirewallName.Len(20), "enable": Int.From(0), "comment": Match(`.*`),
	"macro": Str.Len(128), "iface": Match(`net\d+`), "source": Str.Len(512), "dest": Str.Len(512),
	"proto": Match(`[a-z0-9-]*`), "sport": ports, "dport": ports, "icmp-type": Str, "log": logLevel,
}

var macros = strings.Fields(`Amanda Auth BGP BitTorrent BitTorrent32 Ceph CVS Citrix DAAP DCC DHCPfwd DNS Distcc FTP Finger GNUnet GRE Git HKP HTTP
	HTTPS ICPV2 ICQ IMAP IMAPS IPIP IPsec IPsecah IPsecnat IRC Jetdirect L2TP LDAP LDAPS MSNP MSSQL Mail MDNS Munin MySQL
	NNTP NNTPS NTP OSPF OpenVPN PCA PMG POP3 POP3S PPtP Ping PostgreSQL Printer RDP RIP RNDC Razor Rdate Rsync SANE SMB
	SMBswat SMTP SMTPS SNMP SPAMD SSH SVN SixXS SPICEproxy Squid Submission Syslog TFTP Telnet Telnets Time Trcrt VNC VNCL
	Web Webcache Webmin Whois`)

// IsFirewallMacro reports whether Proxmox has a macro of that name, in any letter case.
func IsFirewallMacro(name string) bool {
	return slices.ContainsFunc(macros, func(macro string) bool { return strings.EqualFold(macro, name) })
}
