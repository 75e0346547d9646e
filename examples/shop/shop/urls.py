import json
from urllib.request import urlopen

from django.conf import settings
from django.contrib.auth.decorators import login_required
from django.http import HttpRequest, JsonResponse
from django.urls import path
from django.views.decorators.http import require_POST


@login_required
@require_POST
def chat(request: HttpRequest) -> JsonResponse:
    user_id = request.user.pk
    turn = {"message": request.POST["message"], "conversation_id": f"user-{user_id}", "vars": {"user_id": user_id}}
    with urlopen(f"{settings.OFFPATH_URL}/v1/turns", json.dumps(turn).encode(), timeout=10) as reply:
        return JsonResponse(json.load(reply)["links"])


urlpatterns = [path("chat", chat)]
