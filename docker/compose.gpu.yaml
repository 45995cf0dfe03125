# Override for compose.yaml: gives each node the CUDA image and one GPU. The server needs none.
x-gpu: &gpu {driver: nvidia, capabilities: [gpu]}

services:
  site-1:
    image: fedasr:cuda
    deploy: {resources: {reservations: {devices: [{<<: *gpu, device_ids: ["${FEDASR_GPU_SITE_1:-0}"]}]}}}
  site-2:
    image: fedasr:cuda
    deploy: {resources: {reservations: {devices: [{<<: *gpu, device_ids: ["${FEDASR_GPU_SITE_2:-0}"]}]}}}
  site-3:
    image: fedasr:cuda
    deploy: {resources: {reservations: {devices: [{<<: *gpu, device_ids: ["${FEDASR_GPU_SITE_3:-0}"]}]}}}
  site-4:
    image: fedasr:cuda
    deploy: {resources: {reservations: {devices: [{<<: *gpu, device_ids: ["${FEDASR_GPU_SITE_4:-0}"]}]}}}
  site-5:
    image: fedasr:cuda
    deploy: {resources: {reservations: {devices: [{<<: *gpu, device_ids: ["${FEDASR_GPU_SITE_5:-0}"]}]}}}
  dummy:
    image: fedasr:cuda
    deploy: {resources: {reservations: {devices: [{<<: *gpu, device_ids: ["${FEDASR_GPU_DUMMY:-0}"]}]}}}
  pooled:
    image: fedasr:cuda
    deploy: {resources: {reservations: {devices: [{<<: *gpu, device_ids: ["${FEDASR_GPU_POOLED:-0}"]}]}}}
