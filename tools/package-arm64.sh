#!/usr/bin/env bash
# Cross-builds the command and the libraries into build-arm64/thimble_VERSION_arm64.deb, for the
# release of Debian that this machine runs, and for the 64-bit Raspberry Pi OS that is based on it.
# The target's packages are only unpacked, under build-arm64. Arguments go to CMake.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

if ! grep -qx ID=debian /etc/os-release; then
  echo "This needs Debian, whose arm64 packages it downloads. A container will do." >&2
  exit 1
fi
tools/install-deps.sh g++-aarch64-linux-gnu qemu-user dpkg-dev file

build=$PWD/build-arm64
sysroot=$build/sysroot

# apt gets a state of its own, in which the only architecture is arm64 and nothing is installed.
download() {
  mkdir -p "$build"/apt/{lists,archives}/partial
  touch "$build/apt/status"
  cat >"$build/apt/apt.conf" <<END
#clear APT::Architectures;
#clear APT::Update;
APT::Architecture "arm64";
APT::Architectures { "arm64"; };
Dir::State "$build/apt";
Dir::State::status "$build/apt/status";
Dir::Cache "$build/apt";
END
  apt-get -qq -c "$build/apt/apt.conf" update
  apt-get -qq -c "$build/apt/apt.conf" install --download-only --no-install-recommends "$@"
}

# Each package is unpacked by itself, with the control files that dpkg-shlibdeps reads. The sysroot
# is made of hard links to them all.
unpack() {
  local archive package link
  mkdir -p "$build/packages" "$sysroot/usr/lib"
  ln -s usr/lib "$sysroot/lib"
  for archive in "$build"/apt/archives/*.deb; do
    package=$build/packages/$(basename "$archive" .deb | cut -d_ -f1)
    dpkg-deb --raw-extract "$archive" "$package"
    [[ ! -d $package/usr ]] || cp -alf "$package/usr" "$sysroot"
    [[ ! -d $package/lib ]] || cp -alf "$package/lib" "$sysroot/usr"
  done
  # An absolute link would lead out of the sysroot.
  find "$sysroot" -type l -lname '/*' | while read -r link; do
    ln -sfnr "$sysroot$(readlink "$link")" "$link"
  done
}

boost=$(dpkg-query --search /usr/include/boost/json/src.hpp | cut -d: -f1)
packages=("$boost" libflatbuffers-dev libxxhash-dev libmimalloc-dev libcli11-dev libutf8proc-dev
  libssl-dev libcurl4-openssl-dev libeigen3-dev libmd4c-dev libmd4c-html0-dev libgumbo-dev
  libcld2-dev libedit-dev)
if ! grep -sqxF "${packages[*]}" "$build/unpacked"; then
  rm -rf "$build"/{unpacked,apt,packages,sysroot}
  download "${packages[@]}"
  unpack
  echo "${packages[*]}" >"$build/unpacked"
fi

cmake -S . -B "$build" --toolchain toolchains/aarch64-linux.cmake -DCMAKE_SYSROOT="$sysroot" \
  -DCMAKE_CROSSCOMPILING_EMULATOR="qemu-aarch64;-L;$sysroot" -DTHIMBLE_TOOLS=ON -DTHIMBLE_TESTS=OFF "$@"
cmake --build "$build" -j "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}"

libraries=$(find "$build/packages" -type d -path '*/lib/aarch64-linux-gnu' -printf '%p;')
DEB_HOST_ARCH=arm64 cpack --config "$build/CPackConfig.cmake" -G DEB \
  -D CPACK_DEBIAN_PACKAGE_ARCHITECTURE=arm64 \
  -D CPACK_DEBIAN_PACKAGE_SHLIBDEPS_PRIVATE_DIRS="${libraries%;}"
