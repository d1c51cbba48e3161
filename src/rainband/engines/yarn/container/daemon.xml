<Configuration shutdownHook="disable">
  <Appenders>
    <RollingFile name="file" fileName="${sys:storm.log.dir}/${sys:logfile.name}"
                 filePattern="${sys:storm.log.dir}/${sys:logfile.name}.%i">
      <PatternLayout pattern="%d %p %c{1} %m%n"/>
      <SizeBasedTriggeringPolicy size="50 MB"/>
    </RollingFile>
    <!-- When a daemon dies, the tail of its standard error is reported as the cause. -->
    <Console name="stderr" target="SYSTEM_ERR">
      <PatternLayout pattern="%m %ex{short.message}%n"/>
    </Console>
  </Appenders>
  <Loggers>
    <!-- A rejected client is never that cause, so keep it out of standard error. -->
    <Logger name="org.apache.storm.thrift.server" additivity="false">
      <AppenderRef ref="file"/>
    </Logger>
    <Root level="info">
      <AppenderRef ref="file"/>
      <AppenderRef ref="stderr" level="error"/>
    </Root>
  </Loggers>
</Configuration>
