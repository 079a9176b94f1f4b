# Sourced after tools.sh. Installs MySQL and Debezium under $TOOLS. Needs micromamba, Maven and a JDK of version 17 or later.

pip install --quiet --disable-pip-version-check pymysql==1.2.4

[ -x "$TOOLS/mysql/bin/mysqld" ] ||
    micromamba create --quiet --yes --prefix "$TOOLS/mysql" --channel conda-forge mysql-server=8.4
export PATH="$PATH:$TOOLS/mysql/bin"

# The copy of the pom says which jars the folder holds.
export DEBEZIUM_JARS="$TOOLS/debezium"
if ! cmp --silent tests/python/support/pom.xml "$DEBEZIUM_JARS/pom.xml"; then
    rm -rf "$DEBEZIUM_JARS"
    mvn --batch-mode --quiet --file tests/python/support/pom.xml -DoutputDirectory="$DEBEZIUM_JARS" \
        org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies
    cp tests/python/support/pom.xml "$DEBEZIUM_JARS"
fi
