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

# Given the class path, the folder for the result, and a class. It finds the rest that it needs.
compile() {
    "${java}c" -J-Xmx256m -J-XX:+UseSerialGC -J-XX:TieredStopAtLevel=1 -proc:none -Xmaxerrs 1 \
        -sourcepath parcel -cp "$1" -d "$2" "parcel/rainband/$3.java"
}

# YARN can leave the children of a process that was killed. It makes JVM_PID the id of their group.
end_the_rest_after_us() {
    while kill -0 $$; do sleep 1; done
    sleep 1  # For YARN to get the exit status.
    kill -s KILL -- "-$JVM_PID"
}

if [ "$role" = master ] || [ "$role" = supervisor ]; then
    end_the_rest_after_us >/dev/null 2>&1 &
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
