# HPFL: a plug-in head from each client, on the model of whichever recipe came before it.
hpfl:
  enabled: true
