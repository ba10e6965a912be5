# Sourced by every stage: stop at the first error, work in the checkout, and print the time taken.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

root=$PWD
stage=$(basename "$0")
scratch=$(mktemp -d)
export CMAKE_TOOLCHAIN_FILE=$root/.ci/settings.cmake
export CXX=${CXX:-g++}  # pip and CMake would name it differently, and ccache would miss
# Most of torch and JAX is never imported, so each module is compiled when it first is.
export PIP_COMPILE=0
unset PYTHONDONTWRITEBYTECODE

# Two stages that may run at once need this.
set_up_tests() { flock "$root/dev.py" python dev.py setup demo test; }

apt_install() {
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "$@"
}

# A stage that starts something redefines this.
clean_up() { :; }

finish() {
  local status=$? outcome=passed
  ((status == 0)) || outcome=FAILED
  clean_up
  rm -rf "$scratch"
  echo "== $stage $outcome in $SECONDS s"
}
trap finish EXIT
trap 'exit 1' HUP INT TERM # or a stage that was stopped would say that it passed
echo "== $stage"
