"""Small MJCF files, written the way that real ones come."""

import re
from pathlib import Path

LEG = """
<body pos="{x} {y} 0">
  <joint name="{name} hip" axis="0 1 0" range="-1 2"/>
  <geom type="capsule" fromto="0 0 0 0 0 -0.1" size="0.012" mass="0.1"/>
  <body name="{name} shin" pos="0 0 -0.1">
    <joint name="{name} knee" axis="0 1 0" range="-2.2 -0.6"/>
    <geom type="capsule" fromto="0 0 0 0 0 -0.08" size="0.008" mass="0.05"/>
    <geom pos="0 0 -0.1" size="0.015" mass="0.02"/>
  </body>
</body>"""
CORNERS = {"fl": (0.1, 0.07), "fr": (0.1, -0.07), "hind [l]": (-0.1, 0.07), "it&apos;s": (-0.1, -0.07)}
LEGS = f"<mujocoinclude>{''.join(LEG.format(name=name, x=x, y=y) for name, (x, y) in CORNERS.items())}</mujocoinclude>"
DOG = """\ufeff<?xml version="1.0"?>
<!-- Converted from a <robot>. It has no floor, light, keyframe or actuator, and its knees start out of range. -->
<mujoco>
  <compiler angle="radian" meshdir="mesh files"/>
  <default><site type="box" size="0.01 0.02 0.03" euler="0 1 0"/></default>
  <asset><mesh name="shell" file="dog's shell &amp; lid.obj"/></asset>
  <worldbody>
    <body name="trunk">
      <freejoint/>
      <geom type="box" size="0.12 0.05 0.03" mass="2"/>
      <geom type="mesh" mesh="shell" contype="0" conaffinity="0" mass="0"/>
      <site name="imu" euler="0 0 0"/>
      <include file="parts/legs.xml"/>
    </body>
  </worldbody>
  <sensor><gyro name="IMU gyro" site="imu"/><jointpos joint="fl hip"/></sensor>
</mujoco>
"""
SHELL = "v 0 0 0\nv .05 0 0\nv 0 .05 0\nv 0 0 .05\nf 1 3 2\nf 1 2 4\nf 1 4 3\nf 2 3 4\n"
DOG_FILES = {"dog.xml": DOG, "parts/legs.xml": LEGS, "mesh files/dog's shell & lid.obj": SHELL}

ARM = """
<mujoco>
  <option timestep="0.01" integrator="implicitfast"/>
  <worldbody>
    <body name="upper" pos="0 0 0.5">
      <joint name="shoulder" axis="0 0 1" range="-90 90" damping="0.2"/>
      <geom type="capsule" fromto="0 0 0 0.2 0 0" size="0.02"/>
      <body name="lower" pos="0.2 0 0">
        <joint name="elbow" axis="0 0 1" damping="0.2"/>
        <geom type="capsule" fromto="0 0 0 0.2 0 0" size="0.02"/>
        <site name="tool" pos="0.2 0 0"/>
      </body>
    </body>
    <body name="cube" pos="0 0.6 0.02"><freejoint/><geom type="box" size="0.02 0.02 0.02"/></body>
  </worldbody>
  <actuator><position joint="shoulder" kp="20"/><motor name="elbow" joint="elbow" forcerange="-2 2"/></actuator>
  <keyframe><key name="home" qpos="1 0.5  0 0.6 0.02 1 0 0 0" ctrl="1 0"/></keyframe>
</mujoco>
"""


def save_dog(folder: Path) -> Path:
    for name, text in DOG_FILES.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, "utf-8", newline="\r\n")
    return folder / "dog.xml"


def uncomment_requirements(task: Path) -> None:
    task.write_text(re.sub(r"(?m)^    # (?='\w+': Requirement)", "    ", task.read_text()))
