#!/bin/sh
# Installs Ridgeline @VERSION@ for one user. The app follows this script, as a tar archive.
set -eu
usage="Usage: sh $0 [--prefix FOLDER]
Installs or upgrades Ridgeline @VERSION@ for you alone, in FOLDER or ~/.local/opt/ridgeline."

say() {
    printf '%s\n' "$1" >&2
    # After a double click there is no terminal to read.
    [ -t 2 ] || notify-send Ridgeline "$1" 2>/dev/null || true
}
fail() {
    say "$1"
    exit 1
}

prefix=$HOME/.local/opt/ridgeline
case $#:${1-} in
    0:) ;;
    2:--prefix) prefix=$2 ;;
    1:--prefix=*) prefix=${1#*=} ;;
    1:-h | 1:--help) echo "$usage" && exit ;;
    *) echo "$usage" >&2 && exit 2 ;;
esac
prefix=$(realpath -m -- "$prefix")
share=${XDG_DATA_HOME:-$HOME/.local/share}

[ "$(uname -m)" = x86_64 ] || fail "Ridgeline needs a 64-bit Intel or AMD processor."
glibc=$(getconf GNU_LIBC_VERSION 2>/dev/null) || glibc=
printf '%s\n' @GLIBC@ "${glibc#glibc }" | sort -VC || fail "Ridgeline needs glibc @GLIBC@ or newer."
case $(realpath -m -- "$share/ridgeline")/ in
    "${prefix%/}"/*) fail "$prefix holds other files, or is for your chats and models. Choose a folder for Ridgeline alone." ;;
esac
# These are replaced whole, so they must be Ridgeline's.
for name in licences python ridgeline share uninstall; do
    if [ -e "$prefix/$name" ] && [ ! -f "$prefix/licences/Ridgeline.txt" ]; then
        fail "$prefix holds other files. Choose a new or empty folder with --prefix."
    fi
done
if [ -n "$(find -L /proc/[0-9]*/exe -maxdepth 0 -samefile "$prefix/python/bin/python3" 2>/dev/null)" ]; then
    fail "Ridgeline is running. Close it, then run this again."
fi
mkdir -p -- "${prefix%/*}/" 2>/dev/null || true
new=$(mktemp -d -- "$prefix.XXXXXX" 2>/dev/null) || fail "Cannot write to ${prefix%/*}/. Choose another folder with --prefix."
trap 'rm -rf -- "$new"' EXIT
trap 'exit 130' HUP INT TERM
needed_kib=@SIZE_KIB@
free_kib=$(df -Pk -- "$new" | { read -r _ && read -r _ _ _ free _ && echo "$free"; })
[ "$free_kib" -gt "$needed_kib" ] || fail "Ridgeline needs $((needed_kib / 1024)) MiB free in ${prefix%/*}/."

payload() { tail -n +@PAYLOAD_LINE@ -- "$1"; }
[ "$(payload "$0" | sha256sum)" = "@SHA256@  -" ] || fail "This installer is damaged. Download it again."
echo "Installing Ridgeline @VERSION@ in $prefix" >&2
mkdir -- "$new/app"
payload "$0" | (cd "$new/app" && tar -xzf -) || fail "Unpacking failed, and nothing was changed."
mkdir -p -- "$prefix" "$new/old"
for part in "$new"/app/*; do
    [ ! -e "$prefix/${part##*/}" ] || mv -- "$prefix/${part##*/}" "$new/old"
    mv -- "$part" "$prefix"
done

mkdir -p -- "$share" "$HOME/.local/bin"
# One by one, since some of those folders may be links.
(cd "$prefix/share" && find . -type f) | while read -r file; do
    install -D -m 644 -- "$prefix/share/$file" "$share/$file" || say "Could not write $share/$file."
done
ln -sf -- "$prefix/ridgeline" "$HOME/.local/bin/ridgeline"
# A desktop entry escapes a command once for its quotes and once more as a string.
quoted=$(printf %s "$prefix/ridgeline" | sed 's/["`$\\]/\\&/g; s/\\/\\\\/g; s/%/%%/g')
entry=applications/ridgeline.desktop
{ grep -v ^Exec= "$prefix/share/$entry" && printf 'Exec="%s" %%F\n' "$quoted"; } > "$share/$entry"
update-mime-database "$share/mime" 2>/dev/null || true
update-desktop-database "$share/applications" 2>/dev/null || true

missing=$("$prefix/python/bin/python3" -c '
import ctypes, sys
for name in sys.argv[1:]:
    try:
        ctypes.CDLL(name)
    except OSError:
        print(name, end=" ")
' @LIBRARIES@)
say "Ridgeline is installed. Open it from your applications menu, or run ~/.local/bin/ridgeline."
[ -z "$missing" ] || say "Its window needs libraries that this computer lacks. Install these with your package manager: $missing"
echo "To remove it, run $prefix/uninstall" >&2
exit
