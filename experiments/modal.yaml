# The resources of each run, for --modal: options of Modal's Function.with_options.
gpu: A100
cpu: 8
memory: 65536  # MiB
max_containers: 8
secrets: []  # the names of your Modal secrets, such as one with WANDB_API_KEY
