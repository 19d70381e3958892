#!/usr/bin/env bash
# Installs the real programs that tests/stack runs against, under ~/.cache/wakeline.
#
#   install.sh [PART...]     with no part named, installs them all
#
# Needs go, npm, micromamba and python3; PostgreSQL, PgBouncer and Chromium come from apt when they
# are missing, which takes root. A part is installed again only when its recipe or files change.
set -euo pipefail

HERE=$(cd "$(dirname "$0")" && pwd)
CACHE=${XDG_CACHE_HOME:-$HOME/.cache}/wakeline
PARTS=(debian conda valkey model node collector jaeger prometheus)
declare -A FILES=([model]=to_gguf.py [node]=package.json [collector]=collector-modules.yaml)
export GOFLAGS="${GOFLAGS:-} -trimpath -buildvcs=false"
# Compiling these is the longest part of a cold CI run, and the tests need no fast server.
UNOPTIMISED='all=-N -l -dwarf=false'

install_debian() {
    local missing=()
    compgen -G '/usr/lib/postgresql/*/bin/initdb' >/dev/null || missing+=(postgresql)
    [[ -x /usr/sbin/pgbouncer ]] || missing+=(pgbouncer)
    command -v chromium >/dev/null || missing+=(chromium)
    if ((${#missing[@]})); then
        apt-get update -qq
        DEBIAN_FRONTEND=noninteractive apt-get install -qqy --no-install-recommends "${missing[@]}"
    fi
}

install_conda() {
    rm -rf "$CACHE/conda"
    micromamba create -qy -p "$CACHE/conda" -c conda-forge 'llama.cpp=9222=cpu*' docker-compose=5.5.1
    ln -sf "$CACHE"/conda/bin/{llama-server,docker-compose} "$CACHE/bin/"
}

install_valkey() {
    rm -rf "$CACHE/valkey"
    micromamba create -qy -p "$CACHE/valkey" -c conda-forge valkey-server=9.1.0
    ln -sf "$CACHE/valkey/bin/valkey-server" "$CACHE/bin/"
}

install_model() {
    python3 -m venv venv
    venv/bin/pip install -q --disable-pip-version-check gguf==0.19.0 numpy safetensors huggingface_hub
    HF_HUB_DISABLE_TELEMETRY=1 venv/bin/hf download HuggingFaceTB/SmolLM2-135M-Instruct \
        config.json tokenizer.json model.safetensors --local-dir smol
    venv/bin/python "$HERE/to_gguf.py" smol f16.gguf
    "$CACHE/conda/bin/llama-quantize" f16.gguf "$CACHE/smol.gguf" Q8_0
}

install_node() {
    rm -rf "$CACHE/nodejs"
    micromamba create -qy -p "$CACHE/nodejs" -c conda-forge nodejs=24.16.0 # the AI SDK needs 22
    ln -sf "$CACHE/nodejs/bin/node" "$CACHE/bin/"
    mkdir -p "$CACHE/node"
    cp "$HERE/package.json" "$CACHE/node/"
    npm install --prefix "$CACHE/node" --ignore-scripts --no-audit --no-fund
}

install_collector() {
    go run go.opentelemetry.io/collector/cmd/builder@v0.165.0 --gcflags "$UNOPTIMISED" \
        --config "$HERE/collector-modules.yaml"
    mv otelcol-build/otelcol "$CACHE/bin/"
}

# Jaeger 2.12. Later releases cannot be fetched as a Go module.
install_jaeger() {
    local program=github.com/jaegertracing/jaeger/cmd/jaeger
    go mod init rig
    go get -tool $program@v1.75.0
    go build -ldflags='-s -w' -gcflags="$UNOPTIMISED" -o "$CACHE/bin/" $program
}

# Prometheus 3.14.0, without the clients for service discovery, which are most of its build.
install_prometheus() {
    local programs=(github.com/prometheus/prometheus/cmd/{prometheus,promtool})
    go mod init rig
    go get -tool "${programs[@]/%/@v0.314.0}"
    go build -ldflags='-s -w' -gcflags="$UNOPTIMISED" -tags remove_all_sd \
        -o "$CACHE/bin/" "${programs[@]}"
}

fingerprint() {
    local recipe
    recipe=$(declare -f "install_$1")
    echo "${recipe//\$UNOPTIMISED/$UNOPTIMISED}"
    if [[ -v FILES[$1] ]]; then cat "$HERE/${FILES[$1]}"; fi
}

# Each part is made in a process and a folder of its own, and speaks only when it fails.
if [[ ${1:-} == --part ]]; then
    scratch=$(mktemp -d)
    trap 'rm -rf "$scratch"' EXIT
    cd "$scratch"
    "install_$2"
    exit
fi

mkdir -p "$CACHE/bin" "$CACHE/installed"
(($#)) || set -- "${PARTS[@]}"
for part; do
    if ! declare -F "install_$part" >/dev/null; then
        echo "No such part: $part. The parts are: ${PARTS[*]}" >&2
        exit 2
    fi
    stamp=$CACHE/installed/$part
    wanted=$(fingerprint "$part" | cksum)
    # apt installs outside the cache, so a stamp says nothing about its packages.
    if [[ $part != debian && -f $stamp && $(<"$stamp") == "$wanted" ]]; then continue; fi
    SECONDS=0
    if ! bash "$HERE/install.sh" --part "$part" >"$stamp.log" 2>&1; then
        tail -n 40 "$stamp.log" >&2
        echo "Could not install $part. The whole log is $stamp.log" >&2
        exit 1
    fi
    echo "$wanted" >"$stamp"
    echo "$part is ready (${SECONDS}s)"
done
