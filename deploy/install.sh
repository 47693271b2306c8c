#!/bin/sh
# Installs or upgrades roundsman as a systemd service. An existing configuration and store are kept.
#
# Usage: sudo deploy/install.sh [BINARY]     (default: target/release/roundsman)
# With DESTDIR set, it installs under that folder and leaves the running system alone.
set -eu

here=$(cd "$(dirname "$0")" && pwd)
binary=${1:-$here/../target/release/roundsman}
root=${DESTDIR:-}

fail() {
    echo "install.sh: $1" >&2
    exit 2
}

[ -x "$binary" ] || fail "there is no $binary; run 'cargo build --release' first, or name the binary"
[ -n "$root" ] || [ "$(id -u)" -eq 0 ] || fail "run this with sudo"

install -D -m 755 "$binary" "$root/usr/local/bin/roundsman"
install -D -m 644 "$here/roundsman.service" "$root/etc/systemd/system/roundsman.service"
install -D -m 644 "$here/roundsman-user.service" "$root/etc/systemd/user/roundsman.service"
install -D -m 644 "$here/roundsman.sysusers" "$root/etc/sysusers.d/roundsman.conf"

# The folders pass their group on, so that the service can read whatever root adds to them.
install -d -m 2750 "$root/etc/roundsman" "$root/etc/roundsman/jobs"
install -d -m 750 "$root/var/lib/roundsman"
# This folder passes its group on to the report token, which the service leaves in it.
install -d -m 2755 "$root/var/lib/roundsman-report"
[ -e "$root/etc/roundsman/roundsman.toml" ] || install -m 640 "$here/roundsman.toml" "$root/etc/roundsman/roundsman.toml"
[ -e "$root/etc/roundsman/environment" ] || install -m 600 /dev/null "$root/etc/roundsman/environment"
[ -z "$root" ] || exit 0

systemd-sysusers /etc/sysusers.d/roundsman.conf
chgrp roundsman /etc/roundsman /etc/roundsman/jobs /etc/roundsman/roundsman.toml
chown roundsman:roundsman /var/lib/roundsman
chown roundsman:roundsman-report /var/lib/roundsman-report

if [ -d /run/systemd/system ]; then
    systemctl daemon-reload
    systemctl enable roundsman
    systemctl restart roundsman
    echo "roundsman is running. Add jobs to /etc/roundsman/jobs/, and see: sudo roundsman status"
else
    echo "roundsman is installed. systemd is not running here; where it is: systemctl enable --now roundsman"
fi
