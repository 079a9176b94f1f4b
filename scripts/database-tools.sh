# Sourced after tools.sh. Installs MySQL and Debezium under $TOOLS. Needs micromamba, Maven and a JDK of version 17 or later.

source scripts/mysql-tools.sh

# The copy of the pom says which jars the folder holds.
export DEBEZIUM_JARS="$TOOLS/debezium"
if ! cmp --silent tests/python/support/pom.xml "$DEBEZIUM_JARS/pom.xml"; then
    rm -rf "$DEBEZIUM_JARS"
    mvn --batch-mode --quiet --file tests/python/support/pom.xml -DoutputDirectory="$DEBEZIUM_JARS" \
        org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies
    cp tests/python/support/pom.xml "$DEBEZIUM_JARS"
fi
