# The resources of each run, for --slurm: parameters of submitit's AutoExecutor.
gpus_per_node: 1
cpus_per_task: 8
mem_gb: 64
timeout_min: 720
slurm_array_parallelism: 16
# slurm_partition: gpu
