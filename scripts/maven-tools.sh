# Sourced by the scripts that take programs from Maven Central.

# maven_goal POM GOAL FOLDER [FLAG...] runs a goal of the dependency plugin, which puts its files into the folder.
maven_goal() {
    mvn --batch-mode --quiet --file "$1" "org.apache.maven.plugins:maven-dependency-plugin:3.6.1:$2" -DoutputDirectory="$3" "${@:4}"
}

# install_jars POM FOLDER fills the folder with the pom's dependencies. The copy of the pom there says which it holds.
install_jars() {
    if ! cmp --silent "$1" "$2/pom.xml"; then
        rm -rf "$2"
        maven_goal "$1" copy-dependencies "$2"
        cp "$1" "$2/pom.xml"
    fi
}
