"""A 12.5 kg quadruped of about the size of Unitree's Go1, made of primitive shapes. x points forward and z up.

Only the feet, the knees and the trunk collide, and only with the floor. That keeps the simulation fast.
The model is text in a module, so that exports carry it.
"""

LEGS = {"front_left": (1, 1), "front_right": (1, -1), "rear_left": (-1, 1), "rear_right": (-1, -1)}
"""The signs of each hip's x and y."""


def _leg(leg: str, ahead: int, left: int) -> str:
    return f"""
<body name="{leg}_hip" pos="{0.19 * ahead} {0.05 * left} 0">
  <joint name="{leg}_hip" class="hip"/>
  <geom class="hip"/>
  <body name="{leg}_thigh" pos="0 {0.08 * left} 0">
    <joint name="{leg}_thigh" class="thigh"/>
    <geom class="motor" pos="0 {-0.015 * left} 0"/>
    <geom class="thigh"/>
    <body name="{leg}_calf" pos="0 0 -0.21">
      <joint name="{leg}_knee" class="knee"/>
      <geom name="{leg}_knee" class="knee"/>
      <geom class="calf"/>
      <geom name="{leg}_foot" class="foot"/>
      <site name="{leg}_knee" class="knee"/>
      <site name="{leg}_foot" class="foot"/>
    </body>
  </body>
</body>
"""


def _each(element: str) -> str:
    return "".join(element.replace("LEG", leg) for leg in LEGS)


def _each_joint(element: str) -> str:
    return _each("".join(element.replace("JOINT", joint) for joint in ("hip", "thigh", "knee")))


XML = f"""
<mujoco model="quadruped">
  <compiler angle="radian"/>
  <option timestep="0.01" integrator="implicitfast" tolerance="1e-5"/>
  <statistic extent="1" center="0 0 0.2"/>

  <visual>
    <global offwidth="1280" offheight="720"/>
    <headlight ambient="0.4 0.4 0.4" diffuse="0.3 0.3 0.3" specular="0 0 0"/>
    <quality shadowsize="2048" offsamples="4" numslices="16" numstacks="8"/>
    <map shadowclip="1.5" zfar="60"/>
  </visual>

  <asset>
    <texture type="skybox" builtin="gradient" rgb1="0.55 0.7 0.9" rgb2="0.95 0.96 0.98" width="64" height="384"/>
    <texture name="tiles" type="2d" builtin="checker" rgb1="0.72 0.74 0.77" rgb2="0.6 0.63 0.67"
             width="256" height="256"/>
    <material name="floor" texture="tiles" texuniform="true" texrepeat="2 2" specular="0"/>
    <material name="shell" rgba="0.95 0.55 0.15 1"/>
    <material name="metal" rgba="0.3 0.32 0.36 1"/>
    <material name="rubber" rgba="0.08 0.08 0.09 1"/>
  </asset>

  <default>
    <geom contype="0" conaffinity="0" material="metal"/>
    <joint axis="0 1 0" armature="0.01" damping="0.05"/>
    <position kp="35" kv="0.5" forcerange="-24 24"/>
    <site group="4"/>
    <pair friction="0.9 0.9 0 0 0"/>
    <default class="hip">
      <joint axis="1 0 0" range="-0.85 0.85"/>
      <geom type="cylinder" size="0.042 0.03" zaxis="1 0 0" mass="0.65"/>
    </default>
    <default class="motor">
      <geom type="cylinder" size="0.045 0.03" zaxis="0 1 0" mass="0.7"/>
    </default>
    <default class="thigh">
      <joint range="-0.7 3.5"/>
      <geom type="capsule" size="0.02" fromto="0 0 0 0 0 -0.2" mass="0.3" material="shell"/>
    </default>
    <default class="knee">
      <joint range="-2.8 -0.6"/>
      <position forcerange="-35 35"/>
      <geom size="0.024" mass="0.04"/>
      <site size="0.04"/>
    </default>
    <default class="calf">
      <geom type="capsule" size="0.011" fromto="0 0 0 0 0 -0.21" mass="0.12"/>
    </default>
    <default class="foot">
      <geom size="0.02" pos="0 0 -0.21" mass="0.05" material="rubber"/>
      <site size="0.04" pos="0 0 -0.21"/>
    </default>
  </default>

  <worldbody>
    <geom name="floor" type="plane" size="0 0 1" material="floor"/>
    <body name="trunk" pos="0 0 0.45">
      <freejoint/>
      <light mode="trackcom" directional="true" pos="0.6 -0.9 3" dir="-0.2 0.3 -1" diffuse="0.5 0.5 0.5"/>
      <camera name="track" mode="trackcom" pos="0.45 -1.25 0.35" xyaxes="0.94 0.34 0 -0.08 0.22 0.97"/>
      <geom name="trunk" type="box" size="0.17 0.07 0.055" mass="4.8" material="shell"/>
      <geom name="head" type="box" size="0.045 0.045 0.032" pos="0.215 0 0.025" mass="0.3" material="rubber"/>
      <site name="trunk" type="box" size="0.3 0.11 0.1"/>
      {"".join(_leg(leg, *sides) for leg, sides in LEGS.items())}
    </body>
  </worldbody>

  <contact>
    <pair geom1="floor" geom2="trunk"/>
    <pair geom1="floor" geom2="head"/>
    {_each('<pair geom1="floor" geom2="LEG_foot"/> <pair geom1="floor" geom2="LEG_knee"/>')}
  </contact>

  <actuator>
    {_each_joint('<position name="LEG_JOINT" joint="LEG_JOINT" class="JOINT"/>')}
  </actuator>

  <!-- The environment reads these as blocks, in this order. -->
  <sensor>
    {_each_joint('<actuatorfrc actuator="LEG_JOINT"/>')}
    {_each('<framepos objtype="site" objname="LEG_foot"/>')}
    {_each('<framelinvel objtype="site" objname="LEG_foot"/>')}
    {_each('<touch site="LEG_foot"/>')}
    {_each('<touch site="LEG_knee"/>')}
    <touch site="trunk"/>
  </sensor>

  <keyframe>
    <key name="stand" qpos="0 0 0.311  1 0 0 0  0 0.9 -1.6  0 0.9 -1.6  0 0.9 -1.6  0 0.9 -1.6"/>
  </keyframe>
</mujoco>
"""
