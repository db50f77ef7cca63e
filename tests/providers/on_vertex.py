"""Run by `test_other_packages.py` in another environment: Vertex AI's package needs an older google-genai."""

from tests.support.offline import go_offline


def main():
    from google.oauth2.credentials import Credentials
    from langchain_google_vertexai import ChatVertexAI
    from langchain_google_vertexai.model_garden import ChatAnthropicVertex

    from langchain_governor import Budget, BudgetExceededError, UsageRecorder
    from tests.accounting.agents import ASK, agent_with
    from tests.support.provider import Provider, Reply

    with Provider() as provider:
        provider.script(Reply(fill=True))
        where = {
            "project": "p",
            "location": "global",
            "credentials": Credentials("test-key"),
            "base_url": provider.url,
        }
        for model in (
            ChatAnthropicVertex(model="claude-sonnet-4-5@20250929", access_token="test-key", **where),
            ChatVertexAI(model="gemini-2.5-pro", transport="rest", **where),
        ):
            recorder = UsageRecorder(limits=[Budget(usd=0.02)])
            try:
                agent_with(model, recorder, ()).invoke(ASK)
            except BudgetExceededError:
                (event,) = recorder.events()
                assert 0.018 < event.cost_usd <= 0.02, event
                print(event.provider)


if __name__ == "__main__":
    go_offline()
    main()
