// The token stays in this tab, and travels only in a header.

export const signedIn = () => sessionStorage.getItem("token") !== null;

export const signOut = () => sessionStorage.removeItem("token");

export function signIn(typed) {
  const token = typed.trim();
  const stray = token.match(/[^ -~]/u);
  if (stray) throw new Error(`A token can't have the character ${stray[0]} in it. Was it pasted from a document?`);
  sessionStorage.setItem("token", token);
}

// Refusal is an answer of the daemon. Any other error means that none came.
export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export async function open(path, options) {
  const response = await fetch(`../v1/${path}`, {
    ...options,
    headers: { "X-Lockstep-By": "dashboard", ...(signedIn() && { Authorization: `Bearer ${sessionStorage.getItem("token")}` }) },
  });
  if (response.ok) return response;
  const answer = await response.json().catch(() => null);
  if (!answer?.error) throw new Error(`${response.status} ${response.statusText}`); // from a proxy
  throw new Refusal(response.status, answer.error.message);
}

export const get = async (path) => (await open(path, { signal: AbortSignal.timeout(8000) })).json();

// send has no time limit of its own, since it may wait for Terraform.
export const send = async (method, path, body = {}, signal = null) => (await open(path, { method, body: JSON.stringify(body), signal })).json();

export const taskPath = (name) => `tasks/${encodeURIComponent(name)}`;

export const getTask = async (name) => (await get(`status/${taskPath(name)}`))[name];
