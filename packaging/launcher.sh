#!/bin/sh
# Gives way to the program in this platform's package, so that nothing stays between a client and the proxy.
case $(uname -sm) in
  'Linux x86_64') platform=linux-x64 ;;
  'Linux aarch64') platform=linux-arm64 ;;
  'Darwin x86_64') platform=darwin-x64 ;;
  'Darwin arm64') platform=darwin-arm64 ;;
  *) platform=$(uname -sm) ;;
esac
own=$(realpath "$0")
package=${own%/*/*}
for folder in "$package/node_modules" "${package%/*}"; do
  program=$folder/countersign-$platform/bin/countersign
  [ ! -x "$program" ] || exec "$program" "$@"
done
echo "countersign: the package countersign-$platform is missing. Install it beside this one, or build from source." >&2
exit 127
