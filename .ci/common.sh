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

# need PACKAGES: installs Debian's packages, unless all are there. A run updates the lists once.
need() {
  (($(dpkg-query -Wf '${Status}\n' "$@" 2>/dev/null | grep -c 'ok installed') == $#)) && return
  [[ $(find build/apt.stamp -mmin -30 2>/dev/null) ]] || apt-get update -qq
  mkdir -p build && touch build/apt.stamp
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
