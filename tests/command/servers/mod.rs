//! The command with real servers, JAX and the CUDA plugin. `.ci/servers` installs those and runs these.

mod convert;
mod cuda_compiler;
mod cuda_environment;
mod cuda_jobs;
mod etcd;
mod xla;
mod xla_tls;
