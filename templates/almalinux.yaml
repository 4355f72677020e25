name: almalinux
aliases: [alma, alma-linux]
extends: redhat
site: https://repo.almalinux.org/almalinux
quirks: {user: almalinux}

images:
  - folder: "{release}/cloud/{arch}/images"
    file: AlmaLinux-{release}-GenericCloud-latest.{arch}.qcow2
    checksum: sha256:CHECKSUM

signing:
  signatures:
    - {file: CHECKSUM.asc, signs: CHECKSUM}
  keys:
    - {releases: ["9"], fingerprint: BF18AC2876178908D6E71267D36CB86CB86B3716, url: RPM-GPG-KEY-AlmaLinux-9}
    - {releases: ["10"], fingerprint: EE6DB7B98F5BF5EDD9DA0DE5DEE5C11CC2A1E572, url: RPM-GPG-KEY-AlmaLinux-10}

steps:
  mirror: step_use_mirror 'repo\.almalinux\.org/almalinux'
