# shellcheck shell=bash
# Sourced first by the other scripts, which then run in the root of the source tree.

set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

# An ordinary user's PATH lacks sbin, where cryptsetup is.
PATH=$PATH:/usr/sbin:/sbin

# For what the tests fetch and keep.
# shellcheck disable=SC2034
cache=${XDG_CACHE_HOME:-$HOME/.cache}/lamina

# The system's Python is the one that sees the modules that apt installs.
system_python=/usr/bin/python3
python() {
    "$system_python" "$@"
}

as_root() {
    if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

# without_services COMMAND...: keeps the packages that COMMAND installs, such as Ceph's, from starting
# daemons. A policy that the machine has already is left to decide.
without_services() (
    policy=/usr/sbin/policy-rc.d

    if [[ ! -e $policy && ! -L $policy ]]; then
        trap 'as_root rm -f "$policy"' EXIT
        printf '#!/bin/sh\nexit 101\n' | as_root install -m 755 /dev/stdin "$policy"
    fi
    "$@"
)

# is_installed PACKAGE [OPTION OF DPKG-QUERY]...
is_installed() {
    [[ $(dpkg-query "${@:2}" -Wf '${db:Status-Status} ' "$1" 2>/dev/null) =~ (^| )installed ]]
}

# missing_packages ROOT PURPOSE...: prints what that system lacks of each scripts/packages/PURPOSE.txt.
# The lists have Debian 12's names. Later releases add t64 to some, and apt then takes either. A
# package that only later releases have is followed by the word "if-available".
missing_packages() {
    local root=$1 purpose package condition
    local database=--admindir=$root/var/lib/dpkg

    for purpose in "${@:2}"; do
        while read -r package condition; do
            if is_installed "$package" "$database" || is_installed "${package}t64" "$database"; then
                continue
            fi
            if [[ $condition != if-available ||
                $(apt-cache -o Dir="$root" show "$package" 2>/dev/null) ]]; then
                echo "$package"
            fi
        done <"scripts/packages/$purpose.txt"
    done
}

# install_packages PURPOSE...
install_packages() {
    local missing wanted

    if ! command -v apt-get >/dev/null; then
        echo "No apt here: assuming the equivalents of scripts/packages/ for: $*" >&2
        return
    fi
    missing=$(missing_packages / "$@")
    [[ $missing ]] || return 0

    update_package_lists
    mapfile -t wanted < <(missing_packages / "$@")
    echo "Installing ${wanted[*]}" >&2
    without_services as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends \
        -o DPkg::Lock::Timeout=300 "${wanted[@]}" >&2
}

# One unreachable third-party source fails the update, yet the lists that matter have arrived. If
# they have not, the next step says so.
update_package_lists() {
    as_root apt-get update -qq >&2 || true
}

# build_in FOLDER [MESON OPTION]...: configures FOLDER if its options are new, and compiles
# everything, or only $ninja_target.
build_in() {
    local folder=$1 again=()
    shift

    if [[ ! -f $folder/build.ninja || $(cat "$folder/options" 2>/dev/null) != "$*" ]]; then
        [[ ! -f $folder/build.ninja ]] || again=(--reconfigure)
        meson setup "${again[@]}" "$folder" "$@" >&2 || return
        echo "$*" >"$folder/options"
    fi
    ninja -C "$folder" "${ninja_target:-all}" >&2
}

# The tests and the fuzzers share this build.
build_asan() {
    install_packages fuzz
    CC=clang build_in build-asan -Dtests=true -Dfuzz=true -Dwerror=true -Doptimization=1 \
        -Db_sanitize=address,undefined -Db_lundef=false -Ddebug=false \
        -Dc_args='-g1 -fno-sanitize-recover=all'
}
