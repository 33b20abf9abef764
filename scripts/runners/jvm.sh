# shellcheck shell=bash disable=SC2154
# Sourced by with-runners. Installs Gradle, and Debian's Maven with its offline repository.

gradle_version=9.3.1
# The tests have no network, so Maven's plugins and JUnit come from Debian's packages.
maven_packages=(default-jdk-headless maven junit4 junit5 libsurefire-java
  libmaven-compiler-plugin-java libmaven-resources-plugin-java)

export KOVA_TEST_MAVEN_REPOSITORY=${KOVA_TEST_MAVEN_REPOSITORY:-/usr/share/maven-repo}
if ! has_command mvn || ! has_command javac ||
  ! ls "$KOVA_TEST_MAVEN_REPOSITORY"/{junit/junit,org/apache/maven/plugins/maven-{compiler,resources,surefire}-plugin} &>/dev/null; then
  log_message "Installing Maven"
  apt_command=(env DEBIAN_FRONTEND=noninteractive apt-get --quiet --yes)
  [ "$(id -u)" = 0 ] || apt_command=(sudo "${apt_command[@]}")
  { "${apt_command[@]}" update && "${apt_command[@]}" install --no-install-recommends "${maven_packages[@]}"; } >&2 ||
    log_message "warning: the Maven and Gradle tests need Debian's ${maven_packages[*]}"
fi

remove_if_outdated gradle "$gradle_version"
PATH="$PATH:$cache_directory/gradle/bin"
if ! has_command gradle; then
  log_message "Installing Gradle"
  install_with_package_manager gradle gradle "gradle==$gradle_version" ||
    exit_with_error "cannot install Gradle; put gradle on PATH"
  record_version gradle "$gradle_version"
fi
