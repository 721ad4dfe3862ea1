"""What the routes share."""

from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Request
from fastapi.security import HTTPBearer
from pydantic import BaseModel

from planrail.server.auth.permissions import Caller
from planrail.server.service import Service


class Problem(BaseModel):
    code: str
    message: str
    hint: str


class Error(BaseModel):
    error: Problem


async def _caller(request: Request, _: Annotated[object, Depends(HTTPBearer(auto_error=False))]) -> Any:
    """The middleware has identified the caller. The scheme is named here for the OpenAPI document."""
    return request.scope["planrail.caller"]


async def _service(request: Request) -> Any:
    return request.app.state.service


Who = Annotated[Caller, Depends(_caller)]
Served = Annotated[Service, Depends(_service)]
Limit = Annotated[int, Query(ge=1, le=200)]
Cursor = Annotated[int | None, Query(ge=0, le=2**53, description="`next`, from the page before.")]


def router(tag: str) -> APIRouter:
    refusal = {"model": Error, "description": "Refused. Nothing was recorded."}
    return APIRouter(prefix="/v1", tags=[tag], responses={"4XX": refusal, 503: {"model": Error}})


def page(items: list[Any], cursor: int | None, **more: Any) -> dict[str, Any]:
    return {"items": items, "next": cursor, **more}
