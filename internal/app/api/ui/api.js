// The token stays in this tab, and travels only in a header.

export const signIn = (token) => sessionStorage.setItem("token", token.trim());

export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export async function open(path, options = {}) {
  const token = sessionStorage.getItem("token");
  const response = await fetch(`../v1/${path}`, {
    signal: AbortSignal.timeout(8000),
    ...options,
    headers: { "X-Lockstep-By": "dashboard", ...(token && { Authorization: `Bearer ${token}` }) },
  });
  if (response.ok) return response;
  const answer = await response.json().catch(() => null);
  throw new Refusal(response.status, answer?.error?.message ?? response.statusText);
}

export const get = async (path) => (await open(path)).json();

export const send = (method, path, body) => open(path, { method, body: JSON.stringify(body ?? {}) });

export const taskPath = (name) => `tasks/${encodeURIComponent(name)}`;
