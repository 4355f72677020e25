name: redhat
extends: linux
releases: ["10", "9"]
min_disk: 10GiB
quirks: {shell: /bin/bash}
release_cpu:
  "10": {x86_64: x86-64-v3}

steps:
  dnf: dnf --assumeyes "$@"
  proxy: |
    grep -qs '^\[main\]' /etc/dnf/dnf.conf || echo '[main]' >>/etc/dnf/dnf.conf
    sed -i -e '/^proxy *=/d' -e "s#^\[main\].*#&\nproxy=$PROXY#" /etc/dnf/dnf.conf
  # The vendors' files name a mirror list, and have their own site in a comment.
  use_mirror: |
    for file in /etc/yum.repos.d/*.repo; do
      if grep -qsE "^#? *baseurl=https?://$1" "$file"; then
        sed -i -E -e 's/^(mirrorlist|metalink)=/#&/' -e "s#^\#? *baseurl=https?://$1#baseurl=$MIRROR#" "$file"
      fi
    done
  repository: |
    key=/etc/pki/rpm-gpg/drover-$REPO_NAME.asc
    {
      printf '[%s]\nname=%s\nbaseurl=%s\nskip_if_unavailable=0\n' "$REPO_NAME" "$REPO_NAME" "$REPO_URL"
      if [ -n "$REPO_TRUSTED" ]; then echo gpgcheck=0; else echo gpgcheck=1; fi
      [ -z "$REPO_KEY" ] || echo "gpgkey=file://$key"
    } >"/etc/yum.repos.d/$REPO_NAME.repo"
    [ -z "$REPO_KEY" ] || write_key "$key"
  refresh: step_dnf makecache --refresh
  upgrade: step_dnf upgrade
  install: step_dnf install --setopt=install_weak_deps=False "$@"
  installed: |
    # rpm knows no groups, modules, patterns or URLs, and takes no version after a capability.
    case $1 in @* | *[:/*?]*) return ;; esac
    rpm --query --whatprovides "${1%%[ <=>]*}" || rpm --query "$1"
  # The agent may only run the commands on a list, which has none to read a file.
  configure: |
    options=/etc/sysconfig/qemu-ga
    if [ "$AGENT_PROGRAM" = qemu-ga ] && [ -f $options ]; then
      for command in guest-file-open guest-file-read guest-file-seek guest-file-close; do
        sed -i -E -e "/^FILTER_RPC_ARGS=.*--allow-rpcs=/{/[=,]$command[,\" ]/!s/--allow-rpcs=/&$command,/;}" \
          -e "/^(BLACKLIST_RPC|BLOCK_RPCS)=|^FILTER_RPC_ARGS=\"?--block-rpcs=/s/$command,|,?$command//" $options
      done
      systemctl restart "$AGENT_SERVICE"
    fi
  clean: dnf clean all

remove:
  - /etc/machine-info
  - /etc/sysconfig/network-scripts/ifcfg-e*
  - /etc/sysconfig/network-scripts/route*-e*
  - /etc/NetworkManager/system-connections/e*.nmconnection
  - /etc/iscsi/initiatorname.iscsi
  - /etc/nvme/hostid
  - /etc/nvme/hostnqn
  - /var/lib/dnf/history*
  - /root/anaconda-ks.cfg
  - /root/original-ks.cfg
