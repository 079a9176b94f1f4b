# Sourced after tools.sh. Installs MySQL and its clients under $TOOLS. Needs micromamba.

[ -x "$TOOLS/mysql/bin/mysqldump" ] ||
    micromamba create --quiet --yes --prefix "$TOOLS/mysql" --channel conda-forge mysql-server=8.4 mysql-client=8.4
export PATH="$PATH:$TOOLS/mysql/bin"
