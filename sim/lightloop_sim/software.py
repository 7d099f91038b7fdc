"""What the `model` and `ideal` devices share."""

from lightloop.device.interface import Device
from lightloop_sim.compiled import THREADS


class SoftwareDevice(Device):
    capacity = 4 << 30
    simulated = stackable = True
    threads = THREADS
