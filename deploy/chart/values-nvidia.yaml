# For nodes with NVIDIA's driver and container toolkit. Turn NVIDIA's own device plugin off on
# them, or both would give out the same cards. These values have not run on a real card.
drivers: [cuda]
runtimeClassName: nvidia
nodeSelector: {nvidia.com/gpu.present: "true"}
env:
  NVIDIA_VISIBLE_DEVICES: all
  NVIDIA_DRIVER_CAPABILITIES: compute,utility
  # The image has no ldconfig to find the libraries that the toolkit mounts.
  LD_LIBRARY_PATH: /usr/lib64:/usr/lib/x86_64-linux-gnu
