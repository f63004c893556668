# Every GPU, with DDP. device.count=N takes fewer.
kind: cuda
count: all
