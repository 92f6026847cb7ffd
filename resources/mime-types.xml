<?xml version="1.0" encoding="UTF-8"?>
<mime-info xmlns="http://www.freedesktop.org/standards/shared-mime-info">
  <mime-type type="application/x-pytorch-checkpoint">
    <comment>PyTorch checkpoint</comment>
    <glob pattern="*.pt"/>
    <glob pattern="*.pth"/>
    <glob pattern="*.pth.tar"/>
  </mime-type>
  <mime-type type="application/x-safetensors">
    <comment>safetensors weights</comment>
    <glob pattern="*.safetensors"/>
  </mime-type>
  <mime-type type="application/x-model-checkpoint">
    <comment>Model checkpoint</comment>
    <glob pattern="*.ckpt"/>
    <glob pattern="*.gguf"/>
  </mime-type>
</mime-info>
