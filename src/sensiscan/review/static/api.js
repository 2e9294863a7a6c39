// HTTP requests to the local server. A failed request throws an Error with the server's message.

const MESSAGE_PREFIX_BYTES = 8;

export async function sendRequest(path, options) {
  let response;
  try {
    response = await fetch(path, { cache: "no-store", ...options });
  } catch {
    throw new Error("The sensiscan server does not respond. Is it still running?");
  }
  if (response.ok) return response;
  const body = await response.json().catch(() => ({}));
  throw new Error(body.error ?? response.statusText);
}

export async function getJson(path, parameters = {}) {
  return (await sendRequest(`${path}?${new URLSearchParams(parameters)}`)).json();
}

export function postRequest(path, body, signal) {
  return sendRequest(path, { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body), signal });
}

export const postJson = async (path, body) => (await postRequest(path, body)).json();

// Returns null if `bytes` does not hold a whole message yet. `pack_message` in frame_server.py defines the format.
export function parseMessage(bytes) {
  if (bytes.length < MESSAGE_PREFIX_BYTES) return null;
  const prefix = new DataView(bytes.buffer, bytes.byteOffset);
  const [headerLength, bodyLength] = [prefix.getUint32(0, true), prefix.getUint32(4, true)];
  let offset = MESSAGE_PREFIX_BYTES;
  const length = offset + headerLength + bodyLength;
  if (bytes.length < length) return null;
  const readBytes = (count) => bytes.subarray(offset, (offset += count));
  return { header: JSON.parse(new TextDecoder().decode(readBytes(headerLength))), readBytes, length };
}
