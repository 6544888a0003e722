# Sourced by the scripts beside it. `use_environment NAME` installs requirements/NAME.txt, once, and activates it.
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

use_environment() {
  local requirements="$root/requirements/$1.txt" python
  for python in ${PYTHON:-} python3 python3.14 python3.13 python3.12 python3.11 ""; do
    "$python" -c 'import sys, ensurepip; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && break
  done
  if [ -z "$python" ]; then
    echo "error: this needs Python 3.11 or later, with its venv module" >&2
    exit 2
  fi
  local key venv
  key=$({ "$python" -VV; cat "$requirements"; } | git hash-object --stdin | cut -c1-12)
  venv="${XDG_CACHE_HOME:-$HOME/.cache}/nomad-ci/$1-$key"
  if [ ! -e "$venv/complete" ]; then
    echo "Installing Python packages into $venv" >&2
    "$python" -m venv --clear "$venv"
    "$venv/bin/python" -m pip install --quiet --disable-pip-version-check --require-hashes --no-deps -r "$requirements" \
      2> >(grep -v '^WARNING' >&2)
    touch "$venv/complete"
  fi
  unset PYTHONDONTWRITEBYTECODE # it would triple the start-up time of every run
  export PATH="$venv/bin:$PATH" PYTHONPATH="$root:$root/scripts"
}
