name: rocky
aliases: [rockylinux, rocky-linux]
extends: redhat
site: https://dl.rockylinux.org/pub/rocky
quirks: {user: rocky}

images:
  - folder: "{release}/images/{arch}"
    file: Rocky-{release}-GenericCloud-Base.latest.{arch}.qcow2
    checksum: sha256:{file}.CHECKSUM

signing:
  signatures:
    - {file: "{file}.CHECKSUM.asc", signs: "{file}.CHECKSUM"}
    - {file: CHECKSUM.asc, signs: CHECKSUM}
  keys:
    - {releases: ["9"], fingerprint: 21CB256AE16FC54C6E652949702D426D350D275D, url: RPM-GPG-KEY-Rocky-9}
    - {releases: ["10"], fingerprint: FC226859C0860BF0DDB95B085B106C736FEDFC85, url: RPM-GPG-KEY-Rocky-10}

steps:
  mirror: step_use_mirror 'dl\.rockylinux\.org/(\$contentdir|pub/rocky)'
