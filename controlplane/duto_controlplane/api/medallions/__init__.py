"""Serves medallion projects. A token that is limited to workspaces may call these routes, for its own projects."""

from fastapi import APIRouter

from duto_controlplane.api.medallions import projects, results, runs, sharing

router = APIRouter()
for _module in (projects, runs, results, sharing):
    router.include_router(_module.router)
router.include_router(sharing.public_router)
