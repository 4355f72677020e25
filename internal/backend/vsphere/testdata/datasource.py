"""Has cloud-init look for its datasource, as at boot, and prints what it found."""

import json
import sys

from cloudinit import sources, stages
from cloudinit.net import network_state


def main() -> None:
    init = stages.Init(ds_deps=[sources.DEP_FILESYSTEM])
    init.read_cfg()
    init.initialize()
    found = init.fetch(existing="trust")
    config, _ = init._find_networking_config()
    state = network_state.parse_net_config_data(config)
    json.dump(
        {
            "datasource": found.dsname,
            "id": found.get_instance_id(),
            "hostname": found.get_hostname().hostname,
            "user": "".join(part.get_payload(decode=True).decode() for part in found.get_userdata().get_payload()),
            "vendor": found.get_vendordata_raw() or "",
            "nics": [
                {"mac": nic["mac_address"], "subnets": json.dumps(nic["subnets"])} for nic in state.iter_interfaces()
            ],
        },
        sys.stdout,
    )


main()
