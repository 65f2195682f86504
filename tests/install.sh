# Installers for tests/run and tests/bench. Each does nothing when its packages are there already.
# What does not come from apt goes under target/tools, which is put on the PATH.

tools=$PWD/target/tools
export PATH=$tools/python/bin:$tools/conda/bin:$tools/cargo/bin:$tools/npm/node_modules/.bin:$PATH

have() { command -v "$1" >/dev/null; }

as_root() { if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi; }

apt_install() {
    local package missing=()
    for package; do
        [ "$(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] || missing+=("$package")
    done
    [ ${#missing[@]} -gt 0 ] || return 0
    [ -n "${apt_is_updated:-}" ] || as_root apt-get update -qq
    apt_is_updated=1
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "${missing[@]}"
}

# Debian's Python with its whole library, which is the real tree that tests and benchmarks import.
install_python() {
    apt_install python3-venv
    apt_install "libpython$(/usr/bin/python3 -c 'import sys; print("%d.%d" % sys.version_info[:2])')-testsuite"
}

pip_install() {
    [ -x "$tools/python/bin/pip" ] || /usr/bin/python3 -m venv "$tools/python"
    "$tools/python/bin/pip" install --quiet --disable-pip-version-check "$@"
}

# Into an environment of its own, with Python 3.12: pip_install_apart FOLDER PACKAGE...
pip_install_apart() {
    conda_install_apart python3.12 python=3.12
    [ -x "$tools/$1/bin/python" ] || "$tools/python3.12/bin/python" -m venv --without-pip "$tools/$1"
    uv pip install --quiet --system-certs --python "$tools/$1/bin/python" "${@:2}"
}

# Each argument is NAME@VERSION, of a crate whose program has the same name.
cargo_install() {
    local crate
    for crate; do
        have "${crate%@*}" || cargo install --quiet --root "$tools/cargo" "$crate"
    done
}

# QEMU comes first and alone: installing it removes a newer qemu-utils, which must then be put back.
install_machines() {
    have qemu-system-x86_64 || as_root env DEBIAN_FRONTEND=noninteractive sh -c \
        'apt-get update -qq && apt-get install -qq -y --no-install-recommends qemu-system-x86'
    apt_install qemu-utils busybox-static e2fsprogs libnbd-bin fio
    # A machine that has a kernel keeps booting that one.
    compgen -G '/boot/vmlinuz-*' >/dev/null || apt_install linux-image-cloud-amd64 tiny-initramfs
}

# The root of the Debian guest. It is the host's release, so that programs built here run in it.
make_debian() {
    local root=$tools/debian release
    [ ! "$root.tar" -nt tests/install.sh ] || return 0
    apt_install debootstrap
    release=$(. /etc/os-release && echo "$VERSION_CODENAME")
    mkdir -p "$tools"
    as_root rm -rf --one-file-system "$root"
    as_root debootstrap --variant=minbase --include=python3-numpy,busybox-static,e2fsprogs,curl,git,python3-pip,python-is-python3,sudo,adduser "$release" "$root" >/dev/null
    # The user that E2B's own images have.
    as_root chroot "$root" sh -c 'useradd -m -s /bin/bash user; echo "user ALL=(ALL) NOPASSWD: ALL" >/etc/sudoers.d/user'
    as_root tar -C "$root" --exclude=./var/cache/apt --exclude=./usr/share/{doc,locale,man} -c . >"$root.new"
    as_root rm -rf --one-file-system "$root"
    mv "$root.new" "$root.tar"
}

npm_install() {
    local package
    for package; do
        [ -d "$tools/npm/node_modules/$package" ] || npm install --silent --prefix "$tools/npm" "$package"
    done
}

# Into a folder of its own, which is not on the PATH: conda_install_apart FOLDER PACKAGE...
conda_install_apart() {
    [ -d "$tools/$1/conda-meta" ] || micromamba create --quiet -y -p "$tools/$1" -c conda-forge "${@:2}"
}

conda_install() {
    local package verb=install
    have micromamba || { echo "install micromamba: it is needed for $*" >&2; return 1; }
    for package; do
        compgen -G "$tools/conda/conda-meta/$package-[0-9]*.json" >/dev/null && continue
        [ -d "$tools/conda/conda-meta" ] || verb=create
        micromamba "$verb" --quiet -y -p "$tools/conda" -c conda-forge "$@"
        return
    done
}
