#!/bin/sh
# Installs the programs that the tests need and pip cannot bring, or says at once which are missing.
set -eu
PATH="$PATH:/sbin:/usr/sbin"

missing=""
command -v git >/dev/null || missing="$missing git"
command -v chromium >/dev/null || command -v chromium-browser >/dev/null || missing="$missing chromium"
# OSMesa films episodes without a screen.
ldconfig -p 2>/dev/null | grep -q libOSMesa || missing="$missing libosmesa6"
[ -n "$missing" ] || exit 0

echo "The tests need these system packages:$missing"
sudo=$([ "$(id -u)" = 0 ] || echo sudo)
if command -v apt-get >/dev/null; then
  # One unreachable source fails the update, though the others may hold all that is needed.
  $sudo apt-get update -qq || true
  $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq $missing && exit 0
fi
echo "They could not be installed with apt-get. Install them on Linux with your package manager, and run" >&2
echo "'make test' again. 'make quick' runs the tests that need neither a browser nor OSMesa." >&2
exit 1
