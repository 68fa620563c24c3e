# ./cloud is only in what `make toolkit` builds.
config {
  call_module_type = "none"
}
