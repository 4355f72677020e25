package replay

import (
	"slices"
	"strings"
)

// exceptions lists, by reason, the exchanges in which the lab differs from the recording.
var exceptions = map[string]string{
	"the lab also has thin LVM and shared storage, which have fields of their own":                                      "02:7",
	"the lab keeps no traffic, pressure or balloon figures of a running VM":                                             "11:12",
	"the recorded command was still running at the first poll; an instant guest's has ended, and is reported only once": "11:37 11:38 11:45 11:46",
	"without --timing measured, the shutdown has timed out before it can be overruled":                                  "11:79",
	"the recorded host's qemu-img had another name":                                                                     "04:13",
	"the replay waits for each task, and so does not catch the clone under way":                                         "05:50 05:51",
	"a new CD joins a boot order set in the same call only sometimes; in the lab it always does":                        "07:12 07:16",
}

func exception(id string) string {
	for reason, ids := range exceptions {
		if slices.Contains(strings.Fields(ids), id) {
			return reason
		}
	}
	return ""
}
