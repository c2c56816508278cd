# Our progress, and only the warnings of libraries, to the terminal and to the job's log.
version: 1
formatters:
  timed:
    format: "%(asctime)s %(message)s"
    datefmt: "%H:%M:%S"
handlers:
  console:
    class: logging.StreamHandler
    formatter: timed
    stream: ext://sys.stderr
  file:
    class: logging.FileHandler
    formatter: timed
    filename: ${hydra.runtime.output_dir}/job.log
root:
  level: WARNING
  handlers: [console, file]
loggers:
  ablate: {level: INFO}
  evals: {level: INFO}
disable_existing_loggers: false
