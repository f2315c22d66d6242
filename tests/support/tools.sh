# Sourced by the test scripts. Each need_* function installs missing tools and is idempotent.
cd "$(dirname "${BASH_SOURCE[0]}")/../.."
export DEVD_TOOLS=${DEVD_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/devd-tools}
export PATH=$DEVD_TOOLS/python/bin:$PATH:$DEVD_TOOLS/conda/bin

# need_venv NAME REQUIREMENT...
need_venv() {
    local venv=$DEVD_TOOLS/$1
    shift
    [ -x "$venv/bin/pip" ] || python3 -m venv "$venv"
    "$venv/bin/pip" install --quiet "$@"
}

need_python() {
    need_venv python ruff==0.17.8 mypy==2.5.0 pytest==9.2.0 maturin==1.17.3 playwright==1.66.1
}

need_tensorflow() {
    need_venv tensorflow tensorflow-cpu==2.22.1 pytest==9.2.0 "$@"
}

# need_conda PROGRAM=PACKAGE...
need_conda() {
    local missing=() subcommand=create
    for pair in "$@"; do
        [ -x "$DEVD_TOOLS/conda/bin/${pair%=*}" ] || missing+=("${pair#*=}")
    done
    [ -d "$DEVD_TOOLS/conda/conda-meta" ] && subcommand=install
    [ ${#missing[@]} = 0 ] || micromamba $subcommand --quiet --yes -p "$DEVD_TOOLS/conda" -c conda-forge "${missing[@]}"
}

# need_conda_environment NAME SPEC...: an environment of its own, recreated if the specs change.
need_conda_environment() {
    local prefix=$DEVD_TOOLS/$1
    shift
    [ "$(cat "$prefix/specs" 2>/dev/null)" = "$*" ] && return
    micromamba create --quiet --yes -p "$prefix" -c conda-forge "$@"
    echo "$*" >"$prefix/specs"
}

need_launchers() {
    need_conda_environment torch pytorch-cpu=2.14.1
    need_conda_environment openmpi openmpi=5.0.11
    need_conda_environment mpich mpich=5.0.2
}

# need_debian PACKAGE...
need_debian() {
    dpkg --status "$@" >/dev/null 2>&1 && return
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -qq --yes --no-install-recommends "$@" >/dev/null
}

# Builds the release binary, unless DEVD is already set.
need_devd() {
    [ -n "${DEVD:-}" ] || cargo build --release --locked -p devd
    export DEVD=${DEVD:-$PWD/target/release/devd}
}
