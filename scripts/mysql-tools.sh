# Sourced after tools.sh. Installs MySQL and its client library under $TOOLS. Needs micromamba.

pip install --quiet --disable-pip-version-check pymysql==1.2.4

[ -x "$TOOLS/mysql/bin/mysqld" ] ||
    micromamba create --quiet --yes --prefix "$TOOLS/mysql" --channel conda-forge mysql-server=8.4
export PATH="$PATH:$TOOLS/mysql/bin"
