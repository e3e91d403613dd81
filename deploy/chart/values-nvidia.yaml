# For nodes with NVIDIA's driver and container toolkit. Turn NVIDIA's own device plugin off on
# them, or both would give out the same cards. These values have not run on a real card.
drivers: [cuda]
runtimeClassName: nvidia
nodeSelector: {nvidia.com/gpu.present: "true"}
env:
  NVIDIA_VISIBLE_DEVICES: all
  NVIDIA_DRIVER_CAPABILITIES: compute,utility
  # For a toolkit that does not add the libraries that it mounts to the image's ld.so.cache.
  LD_LIBRARY_PATH: /usr/lib64:/usr/lib/x86_64-linux-gnu
