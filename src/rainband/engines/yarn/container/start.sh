# Starts a master or a supervisor in a YARN container, or a nimbus, drpc or ui beside a master.
# YARN has unpacked this folder as ./parcel, and Storm's distribution as ./storm.
set -eu
. parcel/environment.sh

role=$1
java=${JAVA_HOME:+$JAVA_HOME/bin/}java
storm=$PWD/storm/$STORM_FOLDER
export LOGS="${LOG_DIRS%%,*}"

fail() {
    echo "$1" >&2
    exit 1
}

# Arguments: the class path, the output folder, and a class. Its dependencies are compiled too.
compile() {
    "${java}c" -J-Xmx256m -J-XX:+UseSerialGC -J-XX:TieredStopAtLevel=1 -proc:none -Xmaxerrs 1 \
        -sourcepath parcel -cp "$1" -d "$2" "parcel/rainband/$3.java"
}

# YARN can leave a killed process's children running. It sets JVM_PID to their process group's id.
kill_group_on_exit() {
    while kill -0 $$; do sleep 1; done
    sleep 1  # For YARN to get the exit status.
    kill -s KILL -- "-$JVM_PID"
}

if [ "$role" = master ] || [ "$role" = supervisor ]; then
    kill_group_on_exit >/dev/null 2>&1 &
    "${java}c" -version 2>&1 | grep -Eq '^javac (1[7-9]|[2-9][0-9])' ||
        fail "$NM_HOST has no JDK 17 or later at ${java}c: name one with --env JAVA_HOME=PATH."
    compile "$storm/lib/*" classes Daemon ||
        fail "The distribution does not have the classes of Storm 2.8."
fi

if [ "$role" = master ]; then
    compile "$HADOOP_JARS" master Master ||
        fail "Hadoop 3's jars are not in yarn.application.classpath on $NM_HOST."
    export HADOOP_USER_NAME="$USER"
    exec "$java" -Xmx128m -XX:+UseSerialGC -XX:TieredStopAtLevel=1 \
        -Dlog4j.configuration=file:parcel/master.properties \
        -cp "master:$HADOOP_JARS" rainband.Master
fi

jars="$storm/lib/*:$storm/extlib/*:$storm/extlib-daemon/*"
[ "$role" != ui ] || jars="$jars:$storm/lib-webapp/*"
mkdir -p tmp
export STORM_EXT_CLASSPATH="$PWD/classes"  # For the workers.
exec "$java" "-Xmx${HEAP_MB}m" -XX:+UseSerialGC -XX:+ExitOnOutOfMemoryError \
    "-Dstorm.home=$storm" "-Dstorm.log.dir=$LOGS" "-Dstorm.conf.file=$PWD/$role.yaml" \
    "-Djava.io.tmpdir=$PWD/tmp" -Dlog4j.configurationFile=parcel/daemon.xml \
    "-Dlogfile.name=$role.log" "-Ddaemon.name=$role" -cp "classes:$jars" rainband.Daemon "$role"
