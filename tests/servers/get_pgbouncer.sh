#!/bin/sh
# Links FOLDER/bin/pgbouncer to the one on the PATH, or else to Debian's, unpacked with the libraries that are missing.
set -eu
servers=$(cd "$1" && pwd)
if found=$(PATH="$PATH:/usr/sbin" command -v pgbouncer); then
  ln -sf "$found" "$servers/bin/pgbouncer"
  exit
fi
command -v apt-get >/dev/null || { echo "This needs pgbouncer on the PATH, or apt-get." >&2; exit 1; }

mkdir -p "$servers/pgbouncer/lib" "$servers/pgbouncer/lists/partial"
cd "$servers/pgbouncer"
apt() { apt-get -qq -o Dir::State::Lists="$PWD/lists" -o Dir::Cache="$PWD" -o APT::Sandbox::User="$(id -un)" "$@"; }
apt update
apt download pgbouncer $(apt install --simulate --no-install-recommends pgbouncer | awk '/^Inst lib/ { print $2 }')
for package in *.deb; do dpkg-deb --extract "$package" root; done
find "$PWD/root" -name 'lib*.so.*' -exec ln -sf {} lib/ \;
rm -r lists ./*.deb
ln -sf "$PWD/root/usr/sbin/pgbouncer" "$servers/bin/pgbouncer"
