"""Makes any robot's model presentable, and films it."""

import mujoco
import numpy as np
from mujoco import MjData, MjModel, MjSpec

from rewardsmith.records.arrays import Array

FRAME_HEIGHT, FRAME_WIDTH = 360, 480
_SHOWN_GROUPS = 3
"""MuJoCo shows the geom groups below this by default."""


def add_backdrop(spec: MjSpec, prefix: str) -> None:
    """Adds a sky if there is none, enough light, and the material `<prefix>floor`. The physics stays as it is."""
    kinds, patterns = mujoco.mjtTexture, mujoco.mjtBuiltin
    if not any(texture.type == kinds.mjTEXTURE_SKYBOX for texture in spec.textures):
        sky = spec.add_texture(name=f"{prefix}sky", type=kinds.mjTEXTURE_SKYBOX, builtin=patterns.mjBUILTIN_GRADIENT)
        sky.rgb1, sky.rgb2, sky.width, sky.height = [0.55, 0.7, 0.9], [0.95, 0.96, 0.98], 32, 192
        spec.visual.headlight.ambient = np.maximum(spec.visual.headlight.ambient, 0.4)
    tiles = spec.add_texture(name=f"{prefix}tiles", type=kinds.mjTEXTURE_2D, builtin=patterns.mjBUILTIN_CHECKER)
    tiles.rgb1, tiles.rgb2, tiles.width, tiles.height = [0.62, 0.64, 0.67], [0.5, 0.53, 0.57], 64, 64
    floor = spec.add_material(name=f"{prefix}floor", texuniform=True, texrepeat=[2, 2], specular=0, rgba=[1, 1, 1, 1])
    floor.textures[int(mujoco.mjtTextureRole.mjTEXROLE_RGB)] = tiles.name
    frame = spec.visual.global_
    frame.offwidth, frame.offheight = FRAME_WIDTH, FRAME_HEIGHT


class Camera:
    """Looks at these bodies from the front right, and follows the body `base` over the ground if there is one."""

    def __init__(self, model: MjModel, at_start: MjData, bodies: Array, base: int | None) -> None:
        self._renderer, self._base = mujoco.Renderer(model, FRAME_HEIGHT, FRAME_WIDTH), base
        self._renderer.scene.flags[mujoco.mjtRndFlag.mjRND_REFLECTION] = False  # Each draws the scene again.
        self._renderer.scene.flags[mujoco.mjtRndFlag.mjRND_SHADOW] = False
        geoms = np.flatnonzero(np.isin(model.geom_bodyid, bodies))
        self._options = mujoco.MjvOption()
        if (model.geom_group[geoms] >= _SHOWN_GROUPS).all():  # It has only collision geoms, which files often hide.
            self._options.geomgroup[:] = 1
        centres = np.vstack([at_start.geom_xpos[geoms], at_start.xpos[bodies]])
        radii = np.append(model.geom_rbound[geoms], np.zeros(len(bodies)))[:, None]
        low, high = (centres - radii).min(axis=0), (centres + radii).max(axis=0)
        self._view = mujoco.MjvCamera()
        self._view.lookat[:], self._view.distance = (low + high) / 2, 1.25 * np.linalg.norm(high - low)
        self._view.azimuth, self._view.elevation = 110, -15
        self._height = self._view.lookat[2]

    def frame(self, data: MjData) -> Array:
        if self._base:
            x, y, z = data.subtree_com[self._base]
            slack = self._view.distance / 5  # A camera that followed every bounce would hide it.
            self._view.lookat[:] = x, y, np.clip(self._height, z - slack, z + slack)
        self._renderer.update_scene(data, self._view, self._options)
        return self._renderer.render()

    def close(self) -> None:
        self._renderer.close()
