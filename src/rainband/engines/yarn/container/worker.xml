<Configuration shutdownHook="disable">
  <Properties>
    <Property name="folder">${sys:workers.artifacts}/${sys:storm.id}/${sys:worker.port}</Property>
  </Properties>
  <Appenders>
    <RollingFile name="file" fileName="${folder}/${sys:logfile.name}"
                 filePattern="${folder}/${sys:logfile.name}.%i">
      <PatternLayout pattern="%d %p %c{1} %m%n"/>
      <SizeBasedTriggeringPolicy size="50 MB"/>
    </RollingFile>
  </Appenders>
  <Loggers>
    <Root level="info"><AppenderRef ref="file"/></Root>
  </Loggers>
</Configuration>
