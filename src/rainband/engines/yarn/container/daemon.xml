<Configuration shutdownHook="disable">
  <Appenders>
    <RollingFile name="file" fileName="${sys:storm.log.dir}/${sys:logfile.name}"
                 filePattern="${sys:storm.log.dir}/${sys:logfile.name}.%i">
      <PatternLayout pattern="%d %p %c{1} %m%n"/>
      <SizeBasedTriggeringPolicy size="50 MB"/>
    </RollingFile>
    <!-- The end of standard error is what is reported of a daemon that dies. -->
    <Console name="stderr" target="SYSTEM_ERR">
      <PatternLayout pattern="%m %ex{short.message}%n"/>
    </Console>
  </Appenders>
  <Loggers>
    <!-- A client that was turned away is not why. -->
    <Logger name="org.apache.storm.thrift.server" additivity="false">
      <AppenderRef ref="file"/>
    </Logger>
    <Root level="info">
      <AppenderRef ref="file"/>
      <AppenderRef ref="stderr" level="error"/>
    </Root>
  </Loggers>
</Configuration>
