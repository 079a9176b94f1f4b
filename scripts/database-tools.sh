# Sourced after tools.sh. Installs MySQL and Debezium under $TOOLS. Needs micromamba, Maven and a JDK of version 17 or later.

source scripts/mysql-tools.sh
source scripts/maven-tools.sh

export DEBEZIUM_JARS="$TOOLS/debezium"
install_jars tests/python/support/pom.xml "$DEBEZIUM_JARS"
