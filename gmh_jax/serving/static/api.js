// Calls the JSON API.

export class ApiError extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

// Sends `body` as a POST, or else a GET. Throws an ApiError with a message for the user.
export async function callApi(path, body = null) {
  const token = sessionStorage.getItem("token");
  const headers = { "Content-Type": "application/json", ...(token && { Authorization: `Bearer ${token}` }) };
  let response;
  try {
    response = await fetch(`api/${path}`, { headers, ...(body && { method: "POST", body: JSON.stringify(body) }) });
  } catch {
    throw new ApiError("The server does not respond. Check that it is still running.", 0);
  }
  const content = await response.json().catch(() => null);
  if (!response.ok || content === null) {
    throw new ApiError(content?.detail ?? `The server failed with status ${response.status}.`, response.status);
  }
  return content;
}

// Returns a function like `callApi` whose promise never settles once a later call has started.
export function createLatestCaller() {
  let callCount = 0;
  return (...callArguments) => {
    const callNumber = ++callCount;
    return new Promise((resolve, reject) => {
      const ifLatest = (settle) => (value) => callNumber === callCount && settle(value);
      callApi(...callArguments).then(ifLatest(resolve), ifLatest(reject));
    });
  };
}
