# Sourced by the other scripts, from the project's root. Installs what they need under $TOOLS, and puts it on PATH.

TOOLS="${SNAPFLIGHT_TOOLS:-$PWD/.tools}"
export PATH="$TOOLS/python/bin:$PATH:$TOOLS/programs/bin"

[ -x "$TOOLS/python/bin/pip" ] || python3 -m venv "$TOOLS/python"
pip install --quiet --disable-pip-version-check --requirement tests/python/requirements.txt

# Without these, the tests use moto for S3 and leave out grpcurl.
if command -v micromamba >/dev/null && [ ! -x "$TOOLS/programs/bin/minio" ]; then
    micromamba create --quiet --yes --prefix "$TOOLS/programs" --channel conda-forge minio-server grpcurl buf
fi
